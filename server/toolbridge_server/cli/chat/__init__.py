"""`toolbridge chat`: a `conversation`, shown on a `screen` and typed at a `keyboard`."""
