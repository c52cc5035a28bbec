"""Tables whose cells and columns must be worked out: text files, workbooks and their like."""
