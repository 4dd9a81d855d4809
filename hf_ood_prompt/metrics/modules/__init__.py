"""Scripts for `evaluate.load`: one class a file, the file named as the class in snake case.

`evaluate` copies a script elsewhere and takes the first metric class that it finds in it. So use absolute imports,
one a line, and import the module that holds a base class, never the class itself.
"""
