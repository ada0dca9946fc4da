from monitor.fronts.cli import main

main()
