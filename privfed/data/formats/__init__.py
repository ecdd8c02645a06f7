"""One reader for each kind of file. Tables come out as columns of text, and the rest as sources."""
