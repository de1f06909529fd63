"""Code whose only job is to open what earlier releases stored. It imports no current constants."""
