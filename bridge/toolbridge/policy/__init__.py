"""The rules that decide who may use which tool."""
