from toolbridge_tools.cli import main

main()
