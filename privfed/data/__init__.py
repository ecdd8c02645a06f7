"""From a name or a file to encoded records, split into public, private and test parts and dealt out to clients."""
