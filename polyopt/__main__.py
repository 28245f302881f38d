from polyopt.cli.main import main

main()
