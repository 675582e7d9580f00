from llama.cli.app import main

main()
