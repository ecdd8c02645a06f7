from privfed.cli.app import main

main()
