"""Scripts: Python that a model wrote, run in the sandbox with the caller's tools as functions.

- `runner`: opens a script's journal, runs the script, and ends or holds it.
- `host`: what a running script can reach. It sends each inner call down the executor's one path.
- `journal`: all that a script has been told, over which it is run again after a hold or a retry.
- `waiting`: how a script that was held outside a chat is found again.
- `report` and `truncation`: what the model is told of a script.
- `capacity`: the sandbox, and each caller's share of it.
"""
