"""Assembles the API, the console and a job worker into a server process."""
