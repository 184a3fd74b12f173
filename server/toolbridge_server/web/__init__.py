"""What every HTTP door shares: who gets in, and how requests are read and answered."""
