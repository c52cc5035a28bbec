name: choose_k
ks: null # the numbers of components to try, such as [2,3,4,5]
