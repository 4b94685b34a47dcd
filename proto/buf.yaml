version: v2
lint:
  use:
    - MINIMAL
# The types are on disk, between nodes of two versions, and in users' programs.
breaking:
  use:
    - PACKAGE
