"""What plugs into a LangGraph server: the app, auth, resumes, the waker, and how servers differ."""
