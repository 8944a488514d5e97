import argparse


def add_compile_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--no-compile", dest="compile", action="store_false", help="keep the model's library, in place of a graph"
    )
