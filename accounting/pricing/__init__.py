"""From events to ε: the accountants, and the worst cases that they price."""
