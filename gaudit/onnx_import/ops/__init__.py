"""The operators, one family a module. The registry imports every module that it finds here."""
