"""From labelled runs to thresholds that keep a budget, and the measurements that check them."""
