"""One module for each family of layers. Its ``main()`` measures the errors of the rules and prints them."""
