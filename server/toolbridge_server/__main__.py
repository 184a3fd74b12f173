from toolbridge_server.cli import main

main()
