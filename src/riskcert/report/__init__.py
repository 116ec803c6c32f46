"""Certificates and verdicts for human readers.

`sections` builds a report's content as the records of `document`, and `terminal`, `html` and
`plots` render them. Nothing is imported here, so that each renderer loads only its own libraries.
"""
