"""What an audit can be about, one kind in each module."""
