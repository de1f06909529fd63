from fastbag.cli.app import main

main()
