from avgrid.cli import main

main()
