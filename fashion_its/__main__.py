from fashion_its.cli import main

main()
