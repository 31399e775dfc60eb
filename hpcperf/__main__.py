from hpcperf.cli import main

main()
