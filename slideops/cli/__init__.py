"""The command line parses options, calls `slideops.api` and words the result. `main.py` lists the commands."""
