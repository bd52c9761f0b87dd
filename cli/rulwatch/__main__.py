from rulwatch.main import main

main()
