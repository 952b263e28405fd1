default: 4
