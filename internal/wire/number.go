package wire

import "strconv"

// exactPowers and integers of up to exactDigits digits are exact in a float64,
// so one multiplication or division rounds as strconv does.
var exactPowers = [...]float64{1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15}

const exactDigits = 15

// parseNumber reads a JSON number. One out of range becomes an infinity.
func parseNumber(word []byte) (n float64, ok bool) {
	rest, sign := word, 1.0
	if len(rest) > 0 && rest[0] == '-' {
		rest, sign = rest[1:], -1
	}
	mantissa, whole := digits(0, rest)
	if whole == 0 || whole > 1 && rest[0] == '0' {
		return 0, false
	}
	rest = rest[whole:]

	var fraction, exponent, exponentDigits int
	if len(rest) > 0 && rest[0] == '.' {
		if mantissa, fraction = digits(mantissa, rest[1:]); fraction == 0 {
			return 0, false
		}
		rest = rest[1+fraction:]
	}
	if len(rest) > 1 && rest[0]|0x20 == 'e' {
		negative := rest[1] == '-'
		if rest = rest[1:]; negative || rest[0] == '+' {
			rest = rest[1:]
		}
		var size uint64
		if size, exponentDigits = digits(0, rest); exponentDigits == 0 {
			return 0, false
		}
		if exponent, rest = int(size%100), rest[exponentDigits:]; negative {
			exponent = -exponent
		}
	}
	if len(rest) > 0 {
		return 0, false
	}

	switch scale := exponent - fraction; {
	case whole+fraction > exactDigits, exponentDigits > 2, max(scale, -scale) >= len(exactPowers):
		n, _ = strconv.ParseFloat(string(word), 64)
		return n, true
	case scale < 0:
		return sign * float64(mantissa) / exactPowers[-scale], true
	default:
		return sign * float64(mantissa) * exactPowers[scale], true
	}
}

// digits appends the leading digits of b to value, and counts them.
func digits(value uint64, b []byte) (_ uint64, count int) {
	for ; count < len(b) && b[count]-'0' <= 9; count++ {
		value = value*10 + uint64(b[count]-'0')
	}
	return value, count
}
