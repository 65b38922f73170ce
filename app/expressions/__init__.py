"""One expression language for specs and policies: parser, stored tree, type checker and evaluator."""
