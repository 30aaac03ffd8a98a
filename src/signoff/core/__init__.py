"""A request and its rules, as pure functions over small types: no SQL, no clock, no framework."""
