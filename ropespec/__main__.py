from ropespec.cli import main

main()
