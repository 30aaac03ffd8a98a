"""What runs on a LangGraph server: auth, the door, the waker, routes and pages."""
