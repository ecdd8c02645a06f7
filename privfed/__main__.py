from privfed.cli import main

main()
