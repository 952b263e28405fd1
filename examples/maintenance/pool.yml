maintenance: 1
