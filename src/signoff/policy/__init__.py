"""The policy file: which calls run, which wait for whom, and which never run."""
