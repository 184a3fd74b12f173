"""`toolbridge doctor`. Each module checks one thing and yields findings, and `checkup` runs them all."""
