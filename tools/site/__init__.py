"""The course as a web site: a book, and slides for each lesson."""
