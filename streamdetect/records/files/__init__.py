"""Reading a file of any format, in time order and in bounded memory."""
