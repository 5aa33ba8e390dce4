from leafsight.cli.main import main

main()
