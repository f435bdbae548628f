from crossprof.cli import main

main()
