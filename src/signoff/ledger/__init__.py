"""The SQL database that holds every request, and the audit trail."""
