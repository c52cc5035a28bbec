name: apply # needs model=FILE
