from toolbridge_tools.cli import main

# The worker processes of `fetch` import this module again.
if __name__ == "__main__":
    main()
