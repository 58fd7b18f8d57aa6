"""One module a back end, imported only in the executor process. `base` says what each provides."""
