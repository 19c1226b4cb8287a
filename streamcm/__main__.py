from streamcm.cli.main import main

main(prog_name="streamcm")
