signup: 1                      # never held by a long job
"signup,high,default,low": 4   # these take signups first, too
