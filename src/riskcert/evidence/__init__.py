"""What was observed and how: one record and one analyzer for each kind of evidence."""
