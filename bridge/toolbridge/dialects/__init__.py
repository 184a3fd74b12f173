"""The providers' APIs, each as a small adapter between its plain dicts and the loop."""
