from toolbridge_server.cli.main import main

main()
