"""The code that runs inside WebAssembly, around each script. It can import only the standard library.

A script can change all of it, so nothing here keeps anyone safe: the worker and the host do that.
"""
