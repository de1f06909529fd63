"""Code whose only job is to open what earlier releases stored. It uses no live constants."""
